"""Horizon in headless Chromium."""

import os

from selenium import webdriver
from selenium.common.exceptions import (
    ElementClickInterceptedException,
    ElementNotInteractableException,
    StaleElementReferenceException,
)
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import WebDriverWait

from lostwax_lab import host

_TIMEOUT = 600
_FLAGS = (
    *("--headless", "--disable-gpu", "--window-size=1440,900", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--disable-quic", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)
_WHILE_DRAWING = (
    ElementClickInterceptedException,
    ElementNotInteractableException,
    StaleElementReferenceException,
)
_STEP = "//div[contains(@class, 'step') and not(contains(@class, 'ng-hide')) and @ng-repeat]"


class Dashboard:
    def __init__(self, url):
        options = webdriver.ChromeOptions()
        options.binary_location = host.program("chromium")
        options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
        for flag in (*_FLAGS, *(["--no-sandbox"] if os.geteuid() == 0 else [])):
            options.add_argument(flag)
        # Given no driver, Selenium would download one.
        service = webdriver.ChromeService(host.program("chromedriver", "chromium-driver"))
        self._url = url
        self._browser = webdriver.Chrome(options, service)

    def close(self):
        self._browser.quit()

    def log_in(self, user, password):
        self._browser.get(f"{self._url}auth/login/?next=/project/instances/")
        self._type("//*[@id='id_username']", user)
        self._type("//*[@id='id_password']", password)
        self._click("//*[@id='loginBtn']")
        self._with("//table[@id='instances']")

    def fill_launch_dialog(self, name, choices, user_data):
        """`choices` has the row to take in each step's table."""
        self._click("//*[@id='instances__action_launch-ng']")
        self._type("//input[@id='name']", name)
        for step, choice in choices.items():
            self._go_to_step(step)
            row = f"//tr[td[normalize-space()='{choice}']]"
            # Horizon has already taken a choice that is the only one.
            self._with(f"{_STEP}{row}")
            allocated = f"{_STEP}//*[contains(@class, 'transfer-allocated')]{row}"
            if not self._browser.find_elements(By.XPATH, allocated):
                self._click(f"{_STEP}{row}//button[contains(@class, 'fa-arrow-up')]")
            self._with(allocated)
        self._go_to_step("Configuration")
        self._type("//textarea[@id='user-data']", user_data)

    def launch(self):
        self._click("//button[contains(@class, 'finish') and not(@disabled)]")

    def live_migrate(self, server_id):
        """Send the admin's form as it comes."""
        self._browser.get(f"{self._url}admin/instances/{server_id}/live_migrate")
        self.wait_for_text("#live_migrate_form", "Automatically schedule new node")
        self._click("//form[@id='live_migrate_form']//*[@type='submit']")
        self._with("//table[@id='instances']")

    def open_instance(self, name):
        self._click(f"//table[@id='instances']//a[normalize-space()='{name}']")

    def wait_for_text(self, selector, *words):
        """The text of the element, once it holds all these words."""

        def shown(browser):
            texts = (each.text for each in browser.find_elements(By.CSS_SELECTOR, selector))
            return next((text for text in texts if all(word in text for word in words)), None)

        return self._wait(shown, f"{selector} never showed {words}")

    def errors(self):
        """Those of scripts, and the requests that failed."""
        return [entry["message"] for entry in self._browser.get_log("browser")]

    def screenshot(self, path):
        self._browser.save_screenshot(str(path))

    def _go_to_step(self, title):
        self._click(f"//li[contains(@class, 'nav-item')][normalize-space()='{title}']")

    def _click(self, xpath):
        self._with(xpath, lambda element: element.click())

    def _type(self, xpath, text):
        self._with(xpath, lambda element: element.send_keys(text))

    def _with(self, xpath, action=lambda _: None):
        """Wait for an element to be on show, and to take the action."""

        def done(browser):
            for element in browser.find_elements(By.XPATH, xpath):
                if element.is_displayed():
                    action(element)
                    return True
            return False

        self._wait(done, f"{xpath} never showed")

    def _wait(self, probe, failure):
        return WebDriverWait(self._browser, _TIMEOUT, 1, _WHILE_DRAWING).until(probe, failure)
